"""The manual page and the bash completion match the command's options."""

import re

COMPLETION_SCRIPT = """
. /usr/share/bash-completion/completions/halite
COMP_WORDS=(halite "$@") COMP_CWORD=$#
_halite halite "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
printf '%s\\n' "${COMPREPLY[@]}"
"""


def get_completions(host, *words):
    return host.run("bash", "-c", COMPLETION_SCRIPT, "-", *words).splitlines()


def test_manual_has_each_command_and_option(host):
    manual = host.run("cat", "/usr/share/man/man1/halite.1").replace("\\-", "-")
    commands = [word for word in get_completions(host, "") if word[0] != "-"]
    assert {"enable", "doctor", "repack"} <= set(commands)
    for command in commands:
        assert f".B {command}\n" in manual
        options = get_completions(host, command, "--")
        assert "--help" in options
        assert [option for option in options if not re.search(rf"{option}\b", manual)] == []


def test_domain_names_are_completed_as_text(host, domain):
    domain("we $(touch made)").define()
    assert get_completions(host, "enable", "w") == [r"we\ \$\(touch\ made\)"]
    assert host.try_run("test", "-e", "made").returncode
