// One session, which resumes over a new link and runs each call exactly once.

import { decode, encode } from "./msgpack.js";
import { ServerError, openSocket, request, whyRefused } from "./server.js";

const GREETING_TIMEOUT_MS = 30_000;
const SILENCE_MS = 5000;
const FATAL_CODES = ["SESSION_LOST", "STEP_TIMEOUT", "SEQUENCE_ERROR"];

export class Session {
  #token;
  #onStatus;
  #socket = null;
  #greeting = null;
  #seq = 0;
  /** The call that has no reply yet. It is sent again over each new link. */
  #pending = null;
  #watchdog = null;
  #ending = null;

  /** `onStatus` gets "connected", "reconnecting", or "ended" and the error that says why. */
  constructor(token, onStatus) {
    this.#token = token;
    this.#onStatus = onStatus;
  }

  async open() {
    if (!(await this.#link())) throw await whyRefused(this.#token);
  }

  /**
   * Resolve to the whole reply, or reject with its error. Await each call before the next.
   * `settings` go with a reset, and are those of an earlier session.
   */
  call(op, data = null, settings = null) {
    if (this.#ending) return Promise.reject(this.#ending);
    return new Promise((resolve, reject) => {
      const message = encode({ op, seq: this.#seq + 1, data, settings, lz4: true });
      const limit = this.#greeting.max_message_bytes;
      if (message.length > limit) {
        const problem = `The ${op} is over the server's limit of ${limit} bytes.`;
        throw new ServerError({ code: "MESSAGE_TOO_LARGE", message: problem });
      }
      this.#pending = { message, resolve, reject };
      this.#send();
    });
  }

  /** End the session, in a way that outlives the page. */
  close() {
    if (this.#ending || !this.#greeting) return;
    // If this fails, the server reclaims the session after its timeout.
    this.#ask("DELETE", { keepalive: true }).catch(() => {});
    this.#end({ code: "SESSION_LOST", message: "The page closed it." });
  }

  #ask(method, options) {
    const identity = { token: this.#token, sessionId: this.#greeting.session_id };
    return request(method, "sessions/current", { ...identity, ...options });
  }

  /** Resolve to whether a link came up. Reject if the server refuses the session. */
  async #link() {
    const socket = openSocket({ token: this.#token, sessionId: this.#greeting?.session_id });
    const first = await new Promise((resolve) => {
      socket.onmessage = (event) => resolve(event.data);
      socket.onclose = () => resolve(null);
      setTimeout(resolve, GREETING_TIMEOUT_MS, null);
    });
    const reply = first && decode(new Uint8Array(first));
    if (!reply?.data || this.#ending) {
      socket.close();
      if (reply?.error) throw new ServerError(reply.error);
      return false;
    }
    socket.onmessage = (event) => this.#receive(event.data);
    socket.onclose = () => this.#resume();
    this.#socket = socket;
    this.#greeting = reply.data;
    this.#onStatus("connected");
    this.#send();
    return true;
  }

  async #resume() {
    this.#dropLink();
    this.#onStatus("reconnecting");
    // By then the server has reclaimed the session.
    const patience = this.#greeting.session_timeout_s;
    const deadline = performance.now() + 1000 * patience;
    try {
      for (let pause = 100; !this.#ending; pause = Math.min(2 * pause, 2000)) {
        await new Promise((resolve) => setTimeout(resolve, pause));
        if (await this.#link()) return;
        const refusal = await whyRefused(this.#token);
        if (refusal.code === "UNAUTHORIZED") throw refusal;
        if (performance.now() > deadline) {
          const message = `The link to the server was not back within ${patience} s.`;
          this.#end({ code: "SESSION_LOST", message });
        }
      }
    } catch (error) {
      this.#end(error);
    }
  }

  #send() {
    if (!this.#socket || !this.#pending) return;
    this.#socket.send(this.#pending.message);
    this.#watch();
  }

  /** After a silence, tell a long step from a dead link by asking the server. */
  #watch() {
    const watchdog = setTimeout(async () => {
      const status = await this.#ask("GET")
        .then((response) => response.json())
        .catch(() => null);
      if (this.#watchdog !== watchdog) return;
      if (status?.busy) this.#watch();
      else this.#resume();
    }, SILENCE_MS);
    this.#watchdog = watchdog;
  }

  #stopWatching() {
    clearTimeout(this.#watchdog);
    this.#watchdog = null;
  }

  #receive(buffer) {
    this.#stopWatching();
    let reply;
    try {
      reply = decode(new Uint8Array(buffer));
    } catch (error) {
      reply = {
        error: { code: "SESSION_LOST", message: `A reply is unreadable. ${error.message}` },
      };
    }
    const answered = reply.seq === this.#seq + 1;
    if (!this.#pending || FATAL_CODES.includes(reply.error?.code) || !(answered || reply.error)) {
      const stray = { code: "SESSION_LOST", message: "Another client has used this session." };
      return this.#end(reply.error ?? stray);
    }
    const { resolve, reject } = this.#pending;
    this.#pending = null;
    if (answered) this.#seq += 1;
    if (reply.error) reject(new ServerError(reply.error));
    else resolve(reply);
  }

  #dropLink() {
    this.#stopWatching();
    if (!this.#socket) return;
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    this.#socket = null;
  }

  #end(why) {
    if (this.#ending) return;
    this.#ending = new ServerError(why);
    this.#dropLink();
    this.#pending?.reject(this.#ending);
    this.#pending = null;
    this.#onStatus("ended", this.#ending);
  }
}
