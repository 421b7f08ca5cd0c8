"""OpenEnv's harness: a model plays a session by calling its tools."""

from openenv.compat.harness.adapters import (
    CLIHarnessAdapter,
    HarnessAdapter,
    MCPHarnessAdapter,
    SessionMCPBridge,
    build_harness_rollout_func,
)
from openenv.compat.harness.records import (
    HarnessRolloutResult,
    HarnessRunLimits,
    Message,
    ModelStep,
    ModelStepResult,
    RolloutEvent,
    ToolResult,
    ToolTraceEntry,
    TraceEntry,
    VerifyResult,
)
from openenv.compat.harness.sessions import (
    LoopOwningSession,
    ResourceSession,
    ResourceSessionFactory,
    StepEnvSessionAdapter,
)
from openenv.core.env.tool_models import RESERVED_TOOL_NAMES

__all__ = [
    "RESERVED_TOOL_NAMES",
    "CLIHarnessAdapter",
    "HarnessAdapter",
    "HarnessRolloutResult",
    "HarnessRunLimits",
    "LoopOwningSession",
    "MCPHarnessAdapter",
    "Message",
    "ModelStep",
    "ModelStepResult",
    "ResourceSession",
    "ResourceSessionFactory",
    "RolloutEvent",
    "SessionMCPBridge",
    "StepEnvSessionAdapter",
    "ToolResult",
    "ToolTraceEntry",
    "TraceEntry",
    "VerifyResult",
    "build_harness_rollout_func",
]
