// FEN and PGN, in and out. Each box shows the game, and loads whatever is pasted over it.

// The server takes a million characters, which UTF-16 doubles.
const MAX_FILE_BYTES = 4_000_000;

export function mountExchange(env) {
  const { element } = env;
  const button = (label, onclick) => element("button", { type: "button", onclick }, label);
  const fen = element("input", { id: "fen", spellcheck: "false", autocomplete: "off" });
  const pgn = element("textarea", { id: "pgn", spellcheck: "false", rows: 3 });
  const chooser = element("input", {
    type: "file",
    accept: ".pgn,.txt",
    hidden: true,
    onchange: open,
  });
  fen.addEventListener("focus", () => fen.select());
  let game = "";

  async function open() {
    const [file] = chooser.files;
    chooser.value = "";
    if (!file) return;
    if (file.size > MAX_FILE_BYTES) {
      const problem = new Error(`${file.name} is too large to be one game. Open a file with one.`);
      throw Object.assign(problem, { code: "VALIDATION_ERROR" });
    }
    // As bytes, since the server knows the encodings in which PGN files come.
    await env.reset({ pgn: new Uint8Array(await file.arrayBuffer()) });
  }

  function save() {
    const href = URL.createObjectURL(new Blob([`${game}\n`], { type: "application/x-chess-pgn" }));
    element("a", { href, download: "game.pgn" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  function row(box, ...extras) {
    const name = box.id.toUpperCase();
    function onsubmit(event) {
      event.preventDefault();
      env.reset({ [box.id]: box.value });
    }
    const load = element("button", { "aria-label": `Load ${name}` }, "Load");
    const label = element("label", { for: box.id }, name);
    return element("form", { onsubmit }, label, box, element("div", {}, load, extras));
  }

  const files = [button("Open…", () => chooser.click()), button("Save", save), chooser];
  return {
    node: element("div", { class: "exchange" }, row(fen), row(pgn, ...files)),
    show(state) {
      fen.value = state.fen;
      pgn.value = game = state.pgn;
      pgn.scrollTop = pgn.scrollHeight;
    },
  };
}
