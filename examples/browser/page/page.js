// @ts-check
import { need } from "./fetch.js";
import init, { Loader, Model } from "./heapwise_browser.js";

const form = document.forms[0];
const [progress, status, answer] = ["progress", "#status", "#answer"].map(
  (selector) => /** @type {HTMLElement} */ (document.querySelector(selector)),
);

/** @type {{key: string, model: Model, device: string} | undefined} */
let loaded;

/** @type {(url: string) => Promise<string | undefined>} */
const optional = (url) =>
  need(url).then(
    (response) => response.text(),
    (error) => (error.cause === 404 ? undefined : Promise.reject(error)),
  );

/** Hands a file to the GPU as it arrives.
 * @type {(loader: Loader, url: string, report: (share: number) => void) => Promise<void>} */
async function receive(loader, url, report) {
  const response = await need(url);
  const total = Number(response.headers.get("content-length") ?? Infinity);
  const reader = response.body?.getReader();
  for (let done = 0, piece; (piece = (await reader?.read())?.value); ) {
    loader.push(url, piece);
    report(Math.min(1, (done += piece.length) / total));
  }
  loader.end_file();
  report(1);
}

/** @type {(folder: string, portable: boolean) => Promise<{model: Model, device: string}>} */
async function load(folder, portable) {
  await init();
  const loader = await Loader.open(portable);
  const config = await (await need(`${folder}/config.json`)).text();
  const names = ["model.safetensors.index.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"];
  const [index, tokenizer, settings, template] = await Promise.all(names.map((name) => optional(`${folder}/${name}`)));
  const files = index ? [...new Set(Object.values(JSON.parse(index).weight_map))] : ["model.safetensors"];
  for (const [at, file] of files.entries()) {
    status.textContent = `Loading ${file}`;
    await receive(loader, `${folder}/${file}`, (share) => progress.setAttribute("value", `${(at + share) / files.length}`));
  }
  const device = loader.describe();
  return { device, model: loader.finish(config, tokenizer, settings, template) };
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [folder, portable] = [form.model.value.trim().replace(/\/+$/, ""), form.portable.checked];
  [form.start.disabled, status.className, answer.textContent] = [true, "", ""];
  try {
    const key = `${portable} ${folder}`;
    if (loaded?.key !== key) {
      loaded?.model.free();
      loaded = undefined;
      loaded = { key, ...(await load(folder, portable)) };
    }
    status.textContent = "Answering";
    await loaded.model.answer(form.prompt.value, form.tokens.valueAsNumber, (/** @type {string} */ piece) => answer.append(piece));
    status.textContent = `Done, on ${loaded.device}`;
  } catch (error) {
    [status.className, status.textContent] = ["failed", String(error)];
  }
  form.start.disabled = false;
});
