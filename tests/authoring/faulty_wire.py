"""A sound server on the JSON wire, until ``fault`` names a way to break it."""

import contextlib
import json
import threading

from websockets.sync.server import serve

ANY = {"type": "object"}
TOOL_CALL = {"required": ["n"], "properties": {"tool_name": {}, "arguments": {}}}
TOOL_RESULT = {"required": ["tool_name"]}


class Server:
    def __init__(self, fault):
        self.fault, self.shared_state = fault, {}

    def routes(self):
        action = {"required": ["n"], "properties": {"n": {"type": "integer"}}}
        schemas = {"action": action, "observation": ANY, "state": ANY}
        faults = {
            "unhealthy": {"/health": {"status": "ok"}},
            "no metadata": {"/metadata": None},
            "nameless": {"/metadata": {"description": "x"}},
            "no state schema": {"/schema": {**schemas, "state": None}},
            "invalid schema": {"/schema": {**schemas, "action": {"type": "int"}}},
            "dangling reference": {"/schema": {**schemas, "observation": {"$ref": "#/$defs/x"}}},
            "state unlike schema": {"/schema": {**schemas, "state": {"required": ["level"]}}},
            "bad description": {"/description": {"legal_actions": [1, 2]}},
            "tools": {"/schema": {**schemas, "action": TOOL_CALL, "observation": TOOL_RESULT}},
            "takes any option": {"/description": {"settings_schema": ANY}},
        }
        return {
            "/health": {"status": "healthy"},
            "/metadata": {"name": "x", "description": "x"},
            "/schema": schemas,
        } | faults.get(self.fault, {})

    def http(self, connection, request):
        if request.path == "/ws":
            return None
        body = self.routes().get(request.path)
        return connection.respond(404 if body is None else 200, json.dumps(body))

    def session(self, socket):
        state = self.shared_state if self.fault == "one game for all" else {}
        for text in socket:
            reply = self.answer(state, text)
            if reply is None:
                return
            kind, data = reply
            socket.send(json.dumps({"type": kind, "data": data}))

    def answer(self, state, text):
        try:
            message = json.loads(text)
        except ValueError:
            return None if self.fault == "closes on bad JSON" else error("INVALID_JSON")
        match message["type"]:
            case "reset":
                state.update(episode_id=message["data"].get("episode_id"), step_count=0)
                return self.result(state)
            case "step":
                if not state:
                    return (
                        None if self.fault == "closes before reset" else error("VALIDATION_ERROR")
                    )
                if message["data"].keys() != {"n"} and self.fault != "takes any field":
                    return (
                        None if self.fault == "closes on bad action" else error("VALIDATION_ERROR")
                    )
                state["step_count"] += 1
                return self.result(state)
            case "state":
                return "state", [] if self.fault == "state is a list" else state
            case "close":
                return ("bye", {}) if self.fault == "answers close" else None
        return error("OOPS" if self.fault == "wrong code" else "UNKNOWN_TYPE")

    def result(self, state):
        done = state["step_count"] >= 3 and self.fault != "endless"
        result = {"observation": {"at": state["step_count"]}, "reward": 0, "done": done}
        faults = {
            "no observation": {"reward": 0, "done": done},
            "done inside": {"observation": {"done": done}},
            "text reward": result | {"reward": "1"},
            "truncated alone": result | {"truncated": True},
        }
        return "result" if self.fault == "wrong type" else "observation", faults.get(
            self.fault, result
        )


def error(code):
    return "error", {"code": code, "message": "no"}


@contextlib.contextmanager
def running(fault):
    faulty = Server(fault)
    with serve(faulty.session, "127.0.0.1", 0, process_request=faulty.http) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}"
