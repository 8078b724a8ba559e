"""Running notebooks through papermill, and turning them into a report."""

__all__: list[str] = []
