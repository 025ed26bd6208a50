system_ss.add(files(
  'commands.c',
  'domain.c',
  'image-request.c',
  'restore.c',
  'save.c',
  'status.c',
))
