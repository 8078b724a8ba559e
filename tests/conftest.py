import pytest


@pytest.fixture(scope="session", autouse=True)
def temporary_home(tmp_path_factory):
    """No test reads or writes the user's own caches and runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DGUTILS_HOME", str(tmp_path_factory.mktemp("home")))
        yield
