# bash completion for halite(1)
# shellcheck shell=bash

_halite() {
    local word=$2 previous=$3 command=${COMP_WORDS[1]} choices choice

    COMPREPLY=()
    if [ "$COMP_CWORD" = 1 ]; then
        choices=$("$1" --help | awk '/^  [a-z]/ { print $1 }')$'\n--help\n--version'
    elif [[ $previous == @(-c|--connect|--offset) ]]; then
        return
    elif [[ $word == -* ]]; then
        choices=$("$1" "$command" --help 2>/dev/null | grep '^  -' | grep -o -- '--[a-z-]*')
    elif [[ $command == @(enable|disable|status) ]]; then
        choices=$(virsh --readonly list --all --name 2>/dev/null)
    elif [[ $command != @(list|doctor) ]]; then
        compopt -o default 2>/dev/null
    fi
    # Avoid compgen -W, which would apply shell expansion to a domain's name.
    while IFS= read -r choice; do
        if [[ $choice && $choice == "$word"* ]]; then
            COMPREPLY+=("$(printf %q "$choice")")
        fi
    done <<<"$choices"
}

complete -F _halite halite
