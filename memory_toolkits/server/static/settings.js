// The settings dialog. Keys go to the server and are kept nowhere in the browser.

import { call, openUser, userId } from "./api.js";
import { byId } from "./dom.js";

const ROLES = ["llm", "extractor"];
const OLD_NAME = `speaker:${userId}`; // Where a browser may still hold the name.
const RELOAD_MILLISECONDS = 1500;
const KEPT = "••••••••"; // Stands in a key's box, so that emptying the box can remove the key.
const fields = byId("settings-form").elements;

let reloading = null;

function show(settings) {
  byId("model").textContent = settings.llm?.model ?? settings.server_models.llm;
  fields.speaker.value = settings.speaker ?? "";
  for (const role of ROLES) {
    const fallback = (role === "extractor" && settings.llm?.model) || settings.server_models[role];
    fields[role].disabled = !settings.editable;
    fields[`${role}.base_url`].value = settings[role]?.base_url ?? "";
    Object.assign(fields[`${role}.model`], { value: settings[role]?.model ?? "", placeholder: fallback });
    const isLost = settings.lost_keys.includes(role);
    const value = settings[role]?.has_key && !isLost ? KEPT : "";
    Object.assign(fields[`${role}.api_key`], { value, placeholder: isLost ? "Enter it again" : "None" });
  }
}

function typed(role) {
  const [base_url, model, key] = ["base_url", "model", "api_key"].map((name) =>
    fields[`${role}.${name}`].value.trim(),
  );
  if (!(base_url || model || (key && key !== KEPT))) return null;
  if (!(base_url && model)) throw new Error("An endpoint needs both a base URL and a model.");
  return { base_url, model, api_key: key === KEPT ? null : key };
}

async function reporting(work) {
  byId("settings-problem").textContent = "";
  await work().catch((error) => (byId("settings-problem").textContent = error.message));
}

// Saving a form that was never filled would wipe the endpoints.
function setReady(ready) {
  for (const id of ["settings-fields", "save", "new-session"]) byId(id).disabled = !ready;
}

async function fetchSettings() {
  const settings = await call("GET", "/settings");
  const speaker = localStorage.getItem(OLD_NAME);
  if (speaker && !settings.speaker) await call("PUT", "/name", { speaker });
  localStorage.removeItem(OLD_NAME);
  return { ...settings, speaker: settings.speaker ?? speaker };
}

export async function loadSettings() {
  clearTimeout(reloading);
  try {
    show(await fetchSettings());
    setReady(true);
    byId("settings-problem").textContent = "";
  } catch (error) {
    byId("settings-problem").textContent = `Waiting for the settings to load. ${error.message}`;
    if (byId("settings").open) reloading = setTimeout(loadSettings, RELOAD_MILLISECONDS);
  }
}

async function save(startAfresh) {
  const endpoints = fields.llm.disabled ? null : { llm: typed("llm"), extractor: typed("extractor") };
  const speaker = fields.speaker.value.trim();
  if (startAfresh) return openUser((await call("POST", "/sessions", { speaker, endpoints })).id);
  if (endpoints) await call("PUT", "/settings", endpoints);
  await call("PUT", "/name", { speaker });
  byId("settings").close();
  byId("settings").dispatchEvent(new Event("saved"));
  await loadSettings();
}

for (const role of ROLES) {
  const key = fields[`${role}.api_key`];
  // The stand-in is replaced whole, and a key does not follow to another address.
  const dropKept = () => key.value === KEPT && (key.value = "");
  key.addEventListener("focus", () => key.select());
  key.addEventListener("input", () => (key.value = key.value.replaceAll("•", "")));
  fields[`${role}.base_url`].addEventListener("input", dropKept);
}
byId("open-settings").addEventListener("click", () => {
  setReady(false);
  byId("settings").showModal();
  loadSettings();
});
byId("close-settings").addEventListener("click", () => byId("settings").close());
byId("settings").addEventListener("close", () => byId("settings-form").reset());
byId("settings-form").addEventListener("submit", (event) => {
  event.preventDefault();
  reporting(() => save(event.submitter === byId("new-session")));
});
