#include "trace/trace-migrate_mig_qemu.h"
