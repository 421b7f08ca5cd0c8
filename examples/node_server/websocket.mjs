// The server's side of RFC 6455, so that the example needs no `npm install`.
// A real server would use the `ws` package.

import { createHash } from "node:crypto";

const HANDSHAKE_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const [TEXT, BINARY, CLOSE, PING, PONG] = [1, 2, 8, 9, 10];
const MAX_MESSAGE_BYTES = 1 << 20;

// Completes the upgrade, and sends what `answer` returns for each message. Null closes the socket.
export function accept(request, socket, head, answer) {
  const key = request.headers["sec-websocket-key"];
  const proof = createHash("sha1").update(key + HANDSHAKE_GUID).digest("base64");
  // It selects no subprotocol, which tells the client to speak JSON.
  socket.write(
    "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
      `Sec-WebSocket-Accept: ${proof}\r\n\r\n`,
  );
  socket.setNoDelay(true);

  let unread = Buffer.alloc(0);
  let message = Buffer.alloc(0);
  const close = (code) => socket.end(encode(CLOSE, Buffer.from([code >> 8, code & 255])));

  function receive(chunk) {
    if (socket.writableEnded) return;
    unread = Buffer.concat([unread, chunk]);
    for (let frame; !socket.writableEnded && (frame = decode(unread)); ) {
      if (message.length + frame.size > MAX_MESSAGE_BYTES) return close(1009);
      if (!frame.payload) return;
      unread = frame.rest;
      if (frame.opcode === CLOSE) return close(1000);
      if (frame.opcode === PING) socket.write(encode(PONG, frame.payload));
      if (frame.opcode > BINARY) continue;
      message = Buffer.concat([message, frame.payload]);
      if (!frame.isLast) continue;
      const reply = answer(message.toString());
      message = Buffer.alloc(0);
      if (reply === null) close(1000);
      else socket.write(encode(TEXT, Buffer.from(reply)));
    }
  }
  socket.on("data", receive).on("end", () => socket.end());
  receive(head);
}

// Returns null until the header is there, and no payload until the whole frame is.
function decode(bytes) {
  if (bytes.length < 2) return null;
  let size = bytes[1] & 127;
  const maskAt = { 126: 4, 127: 10 }[size] ?? 2;
  if (bytes.length < maskAt + 4) return null;
  if (maskAt === 4) size = bytes.readUInt16BE(2);
  if (maskAt === 10) size = Number(bytes.readBigUInt64BE(2));
  const end = maskAt + 4 + size;
  if (bytes.length < end) return { size };
  const payload = bytes.subarray(maskAt + 4, end).map((byte, at) => byte ^ bytes[maskAt + (at % 4)]);
  return { size, payload, opcode: bytes[0] & 15, isLast: bytes[0] > 127, rest: bytes.subarray(end) };
}

function encode(opcode, payload) {
  const size = payload.length;
  const header = Buffer.alloc(size < 126 ? 2 : size < 65536 ? 4 : 10);
  header[0] = 128 | opcode;
  header[1] = { 2: size, 4: 126, 10: 127 }[header.length];
  if (header.length === 4) header.writeUInt16BE(size, 2);
  if (header.length === 10) header.writeBigUInt64BE(BigInt(size), 2);
  return Buffer.concat([header, payload]);
}
