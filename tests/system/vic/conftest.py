"""Fixtures for the vIC tests."""

import pytest
import vic_guest


@pytest.fixture
def vm(test_host, template_cache):
    return vic_guest.start_guest(test_host, template_cache)
