// The list of questions. Users' text enters the page only through textContent.
"use strict";

const PAGE = 48;
const find = (selector, parent = document) => parent.querySelector(selector);
const data = JSON.parse(find("#data").textContent);
const rows = data.rows.map((row) => {
  const [id, image, question, answer, answers, prediction, type, topic] = row.slice(0, 8).map((n) => data.texts[n]);
  const [result, score, credit, thumbnail, confusion, place] = row.slice(8);
  return { id, image, question, answer, answers, prediction, type, topic, result, score, credit, thumbnail, confusion, place };
});
const ORDERS = {
  mistakes: () => 0,
  doubt: (a, b) => a.score - b.score,
  file: (a, b) => a.place - b.place,
};
const form = find("#filters");
const fields = form.elements;
const list = find("#list");
let picked = null; // a question or confusion that was chosen in a table
let matches = rows;

const folded = (text) => text.normalize("NFKC").toLowerCase();
const searchable = (row) =>
  (row.searchable ??= folded([data.hasIds ? row.id : "", row.image, row.question, row.answers ?? row.answer, row.prediction].join("\n")));

function applyFilters() {
  const words = folded(fields.text.value).split(/\s+/).filter(Boolean);
  const wanted = ["result", "type", "topic"].map((name) => [name, fields[name].value]).filter(([, value]) => value);
  if (picked) wanted.push([picked.name, picked.value]);
  matches = rows
    .filter((row) => wanted.every(([name, value]) => row[name] === value) && words.every((word) => searchable(row).includes(word)))
    .sort(ORDERS[fields.order.value]);
  find("#count").textContent = `${matches.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")} questions`;
  find("#picked").hidden = !picked;
  find("#picked").textContent = picked ? `${picked.label} ×` : "";
  find("#clear").hidden = !wanted.length && !words.length;
  find("#save").disabled = !matches.length;
  list.replaceChildren();
  showMore();
}

function showMore() {
  const cards = matches.slice(list.children.length, list.children.length + PAGE).map(card);
  list.append(...cards);
  find("#more").hidden = list.children.length >= matches.length;
  return cards;
}

function card(row) {
  const item = find("#card").content.firstElementChild.cloneNode(true);
  const texts = {
    question: row.question,
    answer: row.answer,
    others: otherAnswers(row),
    prediction: row.prediction,
    result: row.result === "partly right" ? `${Math.round(100 * row.credit)}% right` : row.result,
    score: row.score?.toFixed(3),
    about: [row.image, data.hasIds && `id ${row.id}`, row.topic].filter(Boolean).join(" · "),
  };
  for (const [name, text] of Object.entries(texts)) {
    const element = find(`.${name}`, item);
    if (element) element.textContent = text ?? "";
  }
  item.dataset.result = row.result;
  const button = find(".thumbnail", item);
  const url = data.thumbnails[row.thumbnail];
  if (url) {
    find("img", button).src = url;
    button.setAttribute("aria-label", `Enlarge ${row.image}`);
    button.addEventListener("click", () => enlarge(url, row.image));
  } else {
    button.remove();
  }
  return item;
}

function otherAnswers(row) {
  if (!row.answers?.endsWith("]")) return row.answers; // none, weighted, or cut short
  return `also ${[...new Set(JSON.parse(row.answers))].filter((answer) => answer !== row.answer).join("; ")}`;
}

function enlarge(url, name) {
  find("dialog img").src = url;
  find("dialog span").textContent = name;
  find("dialog").showModal();
}

function csvCell(value, formula) {
  if (typeof value !== "string") return value ?? "";
  return `"${formula.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

function saveCsv() {
  const formula = new RegExp(`^(?:${data.formula})`);
  const table = [
    ["question_id", "image", "question", "answer", "prediction", "score", "credit", "answer_type", "topic"],
    ...matches.map((r) => [r.id, r.image, r.question, r.answers ?? r.answer, r.prediction, r.score, r.credit, r.type, r.topic]),
  ];
  const lines = table.map((cells) => `${cells.slice(data.hasIds ? 0 : 1).map((cell) => csvCell(cell, formula)).join(",")}\r\n`);
  const link = document.createElement("a");
  // Without the byte order mark, Excel reads the file in the system's old encoding.
  link.href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  link.download = "questions.csv";
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function clearFilters() {
  form.reset();
  picked = null;
}

for (const name of ["type", "topic"]) {
  for (const value of [...new Set(rows.map((row) => row[name]))].sort()) fields[name].add(new Option(value, value));
}
for (const button of document.querySelectorAll("[data-filter]")) {
  button.addEventListener("click", () => {
    const [name, value] = [button.dataset.filter, JSON.parse(button.dataset.name)];
    clearFilters();
    if (fields[name]) fields[name].value = value;
    else picked = { name, value, label: button.textContent };
    applyFilters();
    find("#questions").focus({ preventScroll: true });
    find("#questions").scrollIntoView();
  });
}
for (const button of document.querySelectorAll(".unfold")) {
  button.addEventListener("click", () => {
    const hidden = button.parentElement.querySelectorAll("tr[hidden]");
    for (const row of hidden) row.hidden = false;
    find("button", hidden[0]).focus();
    button.remove();
  });
}
form.addEventListener("input", applyFilters);
form.addEventListener("submit", (event) => event.preventDefault());
find("#picked").addEventListener("click", () => {
  picked = null;
  applyFilters();
  fields.text.focus();
});
find("#clear").addEventListener("click", () => {
  clearFilters();
  applyFilters();
  fields.text.focus();
});
find("#more").addEventListener("click", () => showMore()[0].focus());
find("#save").addEventListener("click", saveCsv);
find("dialog").addEventListener("click", (event) => event.target.matches("dialog") && event.target.close());
applyFilters();
