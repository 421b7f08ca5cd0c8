"""Record episodes, replay them, and film them. docs/reference/recordings.md has the format."""

from openenv.recording._comparing import Difference
from openenv.recording._reading import Recording
from openenv.recording._recorder import Recorder, record
from openenv.recording._replaying import ReplayReport, replay
from openenv.recording._video import VideoWriter

__all__ = ["Difference", "Recorder", "Recording", "ReplayReport", "VideoWriter", "record", "replay"]
