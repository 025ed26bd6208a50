"""Print the accelerator that guests will use."""

from .accel import get_accelerator

print(get_accelerator())
