#include "trace/trace-virt_qemu.h"
