// Where the server is, and how a browser shows it the token.

// Every address is relative to the page, which lets a proxy put the server under a prefix.
export const BASE_URL = new URL("..", location.href);

const SUBPROTOCOL = "openenv.v1";
const HTTP_TIMEOUT_MS = 10_000;

/** An error with a `code` from the protocol, and a message fit to show. */
export class ServerError extends Error {
  name = "ServerError";

  constructor({ code, message, errors }) {
    super(message);
    this.code = code;
    /** The refused fields, if the server lists them. */
    this.errors = errors;
  }
}

const failure = (code, message) => new ServerError({ code, message });

export function unreachable() {
  return failure("CONNECTION_FAILED", "The server does not answer. Is it still running?");
}

export function request(method, path, { token, sessionId, ...options }) {
  const headers = {};
  if (token) headers.authorization = `Bearer ${token}`;
  if (sessionId) headers["openenv-session"] = sessionId;
  const signal = options.keepalive ? null : AbortSignal.timeout(HTTP_TIMEOUT_MS);
  return fetch(new URL(path, BASE_URL), { method, headers, signal, ...options });
}

export function openSocket({ token, sessionId }) {
  const protocols = [SUBPROTOCOL];
  if (token) {
    const encoded = btoa(token).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
    protocols.push(`openenv.token.${encoded}`);
  }
  if (sessionId) protocols.push(`openenv.session.${sessionId}`);
  const socket = new WebSocket(new URL("ws", BASE_URL).href.replace(/^http/, "ws"), protocols);
  socket.binaryType = "arraybuffer";
  return socket;
}

/** A browser hides why a WebSocket was refused, so ask again by HTTP. */
export async function whyRefused(token) {
  let response;
  try {
    // A POST, because it carries the Origin as a WebSocket does. This one changes nothing.
    response = await request("POST", "sessions/heartbeat", { token, body: '{"session_ids":[]}' });
  } catch {
    return unreachable();
  }
  if (response.status === 401) return failure("UNAUTHORIZED", "That is not this server's token.");
  if (response.ok) {
    const message = "The server answers, but not by WebSocket. A proxy in between must pass it on.";
    return failure("CONNECTION_FAILED", message);
  }
  const { error } = await response.json().catch(() => ({}));
  return failure("CONNECTION_FAILED", error?.message ?? `A proxy answered ${response.status}.`);
}
