"""A fixture for tests that train small models in their own process."""

import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, torch's threads spend most of a small step waiting for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
