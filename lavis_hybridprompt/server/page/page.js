// Users' text reaches the page only through textContent.
const byId = (id) => document.getElementById(id);
const copyOf = (id) => byId(id).content.firstElementChild.cloneNode(true);

let image = null;
let pending = null; // the AbortController of the request under way
let server = {}; // what /health says

function choose(file) {
  if (!file) return;
  pending?.abort();
  image = file;
  URL.revokeObjectURL(byId("preview").src);
  byId("preview").src = URL.createObjectURL(file);
  byId("name").textContent = file.name;
  byId("invitation").hidden = true;
  byId("chosen").hidden = byId("empty").hidden = false;
  byId("error").textContent = byId("status").textContent = "";
  byId("answers").replaceChildren();
  byId("questions").focus();
}

function showPreview(shown) {
  byId("preview").hidden = !shown;
  byId("no-preview").hidden = shown;
}

function replyItem({ question, answers }) {
  const item = copyOf("reply");
  item.querySelector("h3").textContent = question;
  if (!answers.length) {
    const note = item.querySelector(".abstention");
    note.textContent = `No answer: the best score is below ${server.min_score ?? "the server's minimum"}.`;
    note.hidden = false;
  }
  for (const [place, { answer, score }] of answers.entries()) {
    const row = copyOf("answer");
    row.classList.toggle("best", place === 0);
    row.style.setProperty("--score", score);
    row.querySelector(".answer").textContent = answer;
    row.querySelector(".score").textContent = score.toFixed(3);
    item.querySelector("ol").append(row);
  }
  return item;
}

async function post(questions, signal) {
  // A browser reports a refusal in mid-upload as a lost connection.
  if (image.size > server.max_upload_mb * 1e6) {
    throw new Error(`The image is larger than the limit of ${server.max_upload_mb} MB.`);
  }
  const body = new FormData();
  body.append("image", image);
  body.append("top_k", byId("top-k").value);
  body.append("choices", byId("choices").value);
  for (const question of questions) body.append("question", question);
  const response = await fetch("ask", { method: "POST", body, signal }).catch(() => {
    throw new Error("The server did not reply, or the image file has changed since you chose it.");
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(detail ?? `The server replied with error ${response.status}.`);
}

function refuse(message, field) {
  byId("error").textContent = message;
  byId(field).focus();
}

async function ask(event) {
  event.preventDefault();
  const box = byId("questions");
  const typed = box.value;
  const questions = typed.split("\n").map((line) => line.trim()).filter(Boolean);
  if (pending) return;
  if (!image) return refuse("Choose an image first.", "image");
  if (!questions.length) return refuse("Type a question first.", "questions");

  const started = performance.now();
  const { signal } = (pending = new AbortController());
  byId("error").textContent = "";
  byId("status").textContent = "Asking…";
  byId("ask").setAttribute("aria-disabled", "true"); // `disabled` would drop the keyboard's focus
  try {
    const items = (await post(questions, signal)).map(replyItem);
    byId("answers").prepend(...items);
    byId("empty").hidden = true;
    byId("status").textContent = `Answered in ${((performance.now() - started) / 1000).toFixed(2)} s`;
    // Typing then starts the next question, unless it has begun already.
    if (document.activeElement === box && box.value === typed) box.select();
    items[0].scrollIntoView({ block: "nearest" });
  } catch (error) {
    byId("status").textContent = "";
    if (!signal.aborted) byId("error").textContent = error.message;
  } finally {
    pending = null;
    byId("ask").removeAttribute("aria-disabled");
  }
}

byId("form").addEventListener("submit", ask);
byId("questions").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) ask(event);
});
byId("preview").addEventListener("load", () => showPreview(true));
byId("preview").addEventListener("error", () => showPreview(false));
byId("image").addEventListener("change", ({ target }) => {
  choose(target.files[0]);
  target.value = ""; // or choosing this file again would go unnoticed
});
document.addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  // Cells copied from a spreadsheet come with a picture of themselves.
  const isText = types.includes("text/plain") && types.includes("text/html") && event.target.matches("textarea, #choices");
  if (!files.length || isText) return;
  event.preventDefault();
  choose(files[0]);
});
document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("drop", (event) => {
  document.body.classList.remove("dragging");
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  choose(event.dataTransfer.files[0]);
});

server = await (await fetch("health")).json();
byId("model").textContent = `Model: ${server.model}`;
