"use strict";

const element = (id) => document.getElementById(id);
const form = element("form");
const sport = () => form.querySelector("[name=sport]:checked");
let files = [];
let upload = null;

// Shows one of the status, the error and the answer. Only the answer is markup, and the server has escaped it.
function show(id, content) {
  for (const each of ["status", "error", "answer"]) element(each).hidden = each !== id;
  if (id) element(id)[id === "answer" ? "innerHTML" : "textContent"] = content;
  if (id && id !== "status") element(id).scrollIntoView({ block: "nearest" });
}

function showOptions() {
  for (const fieldset of form.querySelectorAll("fieldset")) {
    fieldset.hidden = fieldset.id !== `options-${sport().value}`;
  }
}

async function showVersions() {
  const health = await (await fetch("health")).json();
  for (const [name, version] of Object.entries(health.champions)) {
    const absent = health.status === "starting" ? "starting" : "no live model";
    element(`version-${name}`).textContent = version ? `version ${version}` : absent;
  }
  if (health.status === "starting") setTimeout(showVersions, 1000);
  return health.champions;
}

function formData() {
  const data = new FormData();
  const sidecars = Object.entries(JSON.parse(sport().dataset.sidecars));
  for (const file of files) {
    const sidecar = sidecars.find(([, ending]) => file.name.toLowerCase().endsWith(ending));
    data.append(sidecar ? sidecar[0] : "video", file);
  }
  for (const field of element(`options-${sport().value}`).elements) {
    if (field.value) data.append(field.name, field.value);
  }
  data.append("force", element("force").checked);
  return data;
}

function errorOf(request) {
  if (request.status === 401) return "The token is missing or wrong. Enter it above, and ask again.";
  try {
    return JSON.parse(request.responseText).error.replace("use --force", "tick the box under Options");
  } catch {
    return `The server answered with status ${request.status}. Try again.`;
  }
}

function ask() {
  if (!files.length) return;
  upload?.abort();
  element("again").hidden = false;
  if (files.reduce((sum, file) => sum + file.size, 0) > form.dataset.megabytes * 1e6) {
    return show("error", form.dataset.tooLarge);
  }
  const request = (upload = new XMLHttpRequest());
  request.open("POST", `page/${sport().value}`);
  const token = element("token")?.value.trim();
  if (token) request.setRequestHeader("Authorization", `Bearer ${token}`);
  request.upload.onprogress = ({ loaded, total }) => {
    const watching = `The model is watching… ${sport().dataset.patience}`;
    show("status", loaded < total ? `Uploading: ${Math.floor((100 * loaded) / total)}%` : watching);
  };
  request.onerror = () => show("error", "The server cannot be reached, or the file cannot be read. Try again.");
  request.onload = () => {
    if (request.status === 200) show("answer", request.responseText);
    else show("error", errorOf(request));
    showVersions();
  };
  show("status", "Uploading");
  request.send(formData());
}

function choose(chosen) {
  if (!chosen.length) return;
  files = [...chosen];
  element("chosen").textContent = files.map((file) => file.name).join(", ");
  element("files").value = ""; // So that the same file can be chosen again.
  ask();
}

element("files").addEventListener("change", (event) => choose(event.target.files));
form.querySelector(".sports").addEventListener("change", () => {
  upload?.abort();
  showOptions();
  show(null);
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  ask();
});
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    element("drop").classList.toggle("over", name === "dragover");
    if (name === "drop") choose(event.dataTransfer.files);
  });
}

showOptions();
showVersions().then((champions) => {
  const live = Object.keys(champions).find((name) => champions[name]);
  if (live && !champions[sport().value] && !files.length) form.elements.sport.value = live;
  showOptions();
});
