// @ts-check
import { need } from "./fetch.js";
import init, { Encoder } from "./heapwise_browser.js";

const form = document.forms[0];
const status = /** @type {HTMLElement} */ (document.querySelector("#status"));
const table = /** @type {HTMLTableElement} */ (document.querySelector("table"));

/** @type {{key: string, encoder: Encoder} | undefined} */
let loaded;

/** @type {(model: string, tokenizer: string) => Promise<Encoder>} */
async function load(model, tokenizer) {
  const key = JSON.stringify([model, tokenizer]);
  if (loaded?.key !== key) {
    loaded?.encoder.free();
    loaded = undefined;
    status.textContent = "Loading the model";
    const [bytes, json] = await Promise.all([
      need(model).then((response) => response.arrayBuffer()),
      need(tokenizer).then((response) => response.text()),
      init(),
    ]);
    loaded = { key, encoder: await Encoder.load(new Uint8Array(bytes), json) };
  }
  return loaded.encoder;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  [form.start.disabled, status.className] = [true, ""];
  table.replaceChildren();
  try {
    const encoder = await load(form.model.value.trim(), form.tokenizer.value.trim());
    status.textContent = "Ranking";
    /** @type {string[]} */
    const sentences = form.sentences.value.split("\n").filter((/** @type {string} */ line) => line.trim());
    const scores = await encoder.compare([form.question.value, ...sentences]);
    for (const at of [...sentences.keys()].sort((a, b) => scores[b] - scores[a])) {
      const row = table.insertRow();
      row.insertCell().textContent = scores[at].toFixed(4);
      row.insertCell().textContent = sentences[at];
    }
    status.textContent = `Done, on ${encoder.device()}`;
  } catch (error) {
    [status.className, status.textContent] = ["failed", String(error)];
  }
  form.start.disabled = false;
});
