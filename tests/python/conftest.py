"""What the Python tests share."""

import os
import shutil
import tempfile

import pytest

MODEL_FILES = ("config.json", "model.safetensors")


def pytest_configure(config):
    # The tests neither read nor fill the user's cache.
    cache = tempfile.mkdtemp(prefix="andon-test-cache-")
    os.environ["ANDON_CACHE_DIR"] = cache
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


def pytest_collection_modifyitems(items):
    # Registering a PyTorch device changes the whole process, so the tests that do it run last.
    items.sort(key=lambda item: "gpu" in item.fixturenames or "pytorch-device.md" in item.name)
    if os.environ.get("ANDON_TEST_FULL") != "1":
        for item in items:
            if item.get_closest_marker("full"):
                item.add_marker(pytest.mark.skip(reason="a long test: ./dev test --full runs it"))


@pytest.fixture(params=["cpu", "vulkan"])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def gpu():
    """Andon's PyTorch device."""
    import andon.torch

    return andon.torch.device("vulkan")


@pytest.fixture(scope="session")
def pretrained():
    """`pretrained(name, *files)` gives the folder with those files of a Hugging Face model."""
    import huggingface_hub

    def fetch(name, *files):
        files = files or MODEL_FILES
        for file in files:
            path = huggingface_hub.try_to_load_from_cache(name, file)
            if not isinstance(path, str):
                try:
                    path = huggingface_hub.hf_hub_download(name, file)
                except OSError as error:
                    if os.environ.get("CI") == "true":
                        raise
                    pytest.skip(f"{name} can't be downloaded: {error}")
        return path.removesuffix(f"/{files[-1]}")

    return fetch
