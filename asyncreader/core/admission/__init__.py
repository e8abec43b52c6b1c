"""Which of a service's requests is refused, and which goes next. The caller brings the clock."""

from .call_times import CallTimes
from .policy import Admission, Arrival, Preparation, RequestEnding

__all__ = ["Admission", "Arrival", "CallTimes", "Preparation", "RequestEnding"]
