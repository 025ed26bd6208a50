#include "trace/trace-halite_qemu.h"
