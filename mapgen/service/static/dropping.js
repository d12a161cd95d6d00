// Files and folders that are dropped on the page, or chosen.

import { byId } from "./dom.js";

const GEOTIFF = /^[^.].*\.tiff?$/i; // not the hidden twins that macOS leaves beside files

/** Calls `take(name, getFile)` for each file. `getFile` rejects with the reason if there is none to map. */
export function onFiles(take) {
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dragging", type === "dragover");
      if (type !== "drop") return;
      for (const item of [...event.dataTransfer.items].filter(({ kind }) => kind === "file")) {
        const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
        if (entry?.isDirectory) takeFolder(entry, take);
        else take(file.name, () => readable(file));
      }
    });
  }
  byId("file").addEventListener("change", ({ target }) => {
    for (const file of target.files) take(file.name, () => readable(file));
    target.value = ""; // so that the same file can be chosen again
  });
}

async function takeFolder(folder, take) {
  const refuse = (reason) => take(folder.name, () => Promise.reject(new Error(`The folder ${folder.name} ${reason}.`)));
  const entries = await geotiffsIn(folder).catch(() => null);
  if (!entries) return refuse("cannot be read");
  if (!entries.length) return refuse("holds no .tif or .tiff file");
  for (const entry of entries.sort((a, b) => a.fullPath.localeCompare(b.fullPath))) {
    take(entry.fullPath.slice(1), () => new Promise((...settle) => entry.file(...settle)).then(readable));
  }
}

async function geotiffsIn(folder) {
  const reader = folder.createReader();
  const found = [];
  // A reader gives a folder's entries in batches, and then an empty one.
  for (let batch; (batch = await new Promise((...settle) => reader.readEntries(...settle))).length; ) {
    for (const entry of batch) {
      if (entry.isDirectory) found.push(...(await geotiffsIn(entry)));
      else if (GEOTIFF.test(entry.name)) found.push(entry);
    }
  }
  return found;
}

/** An upload of a file that cannot be read would fail as if the server were away. */
async function readable(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new Error(`${file.name} cannot be read. It may have been moved or changed.`);
  }
  return file;
}
