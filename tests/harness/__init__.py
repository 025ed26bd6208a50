"""Runs QEMU and guests for the system tests and the benchmarks."""

from .accel import get_accelerator
from .agent import CommandError
from .config import Config
from .disk import create_overlay
from .host import TestHost
from .memcheck import Memcheck
from .migration import MigrationError, migrate, save, wait_migration
from .paths import BUILD, HALITE, PATCHED, QEMU_IMG, STOCK
from .qmp import Json, QmpError
from .ram import RamDump, dump_ram, get_resident_ram
from .template import Template
from .vm import VM
from .wait import wait_for

__all__ = [
    "BUILD",
    "HALITE",
    "PATCHED",
    "QEMU_IMG",
    "STOCK",
    "VM",
    "CommandError",
    "Config",
    "Json",
    "Memcheck",
    "MigrationError",
    "QmpError",
    "RamDump",
    "Template",
    "TestHost",
    "create_overlay",
    "dump_ram",
    "get_accelerator",
    "get_resident_ram",
    "migrate",
    "save",
    "wait_for",
    "wait_migration",
]
