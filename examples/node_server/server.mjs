// An environment on the JSON wire of docs/reference/protocol.md: `node server.mjs [PORT]`.

import { createServer } from "node:http";
import { description, metadata, Nim, Refusal, schemas } from "./nim.mjs";
import { accept } from "./websocket.mjs";

const routes = new Map([
  ["/health", { status: "healthy" }],
  ["/schema", schemas],
  ["/metadata", metadata],
  ["/description", description],
]);

const failure = (code, message, more) => ({ type: "error", data: { code, message, ...more } });

function answer(game, text) {
  let message;
  try {
    message = JSON.parse(text);
  } catch (error) {
    return failure("INVALID_JSON", error.message);
  }
  try {
    switch (message?.type) {
      case "reset":
        return { type: "observation", data: game.reset(message.data ?? {}) };
      case "step":
        return { type: "observation", data: game.step(message.data) };
      case "state":
        return { type: "state", data: game.state };
      case "close":
        return null;
      default:
        return failure("UNKNOWN_TYPE", "type must be reset, step, state or close.");
    }
  } catch (error) {
    if (error instanceof Refusal) return failure("VALIDATION_ERROR", error.message);
    return failure("EXECUTION_ERROR", String(error), { error_type: error.name });
  }
}

const pathOf = (request) => request.url.split("?")[0];

const server = createServer((request, response) => {
  const body = request.method === "GET" && routes.get(pathOf(request));
  response.statusCode = body ? 200 : 404;
  response.setHeader("Content-Type", "application/json");
  response.end(JSON.stringify(body || { detail: "Not found" }));
});

server.on("upgrade", (request, socket, head) => {
  socket.on("error", () => socket.destroy());
  if (pathOf(request) !== "/ws") return socket.end("HTTP/1.1 404 Not Found\r\n\r\n");
  const game = new Nim(); // Each connection is one session.
  accept(request, socket, head, (text) => {
    const reply = answer(game, text);
    return reply && JSON.stringify(reply);
  });
});

server.listen(Number(process.argv[2] ?? 8000), "127.0.0.1", () => {
  console.log(`Serving ${metadata.name} at http://127.0.0.1:${server.address().port}`);
});
