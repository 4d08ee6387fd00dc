"""What operators watch: Prometheus metrics, probes and logs."""

from habitus.monitoring.logs import set_up_logs
from habitus.monitoring.metrics import CONTENT_TYPE, metrics_text

__all__ = ["CONTENT_TYPE", "metrics_text", "set_up_logs"]
