#include "trace/trace-vic_qemu.h"
