"""What results and features show: bounds, distances, intervals and verdicts."""

__all__: list[str] = []
