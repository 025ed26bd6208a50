specific_ss.add(when: 'CONFIG_SYSTEM_ONLY', if_true: files('guest.c'))
system_ss.add(files('ram-blocks.c', 'ram-usage.c'))
