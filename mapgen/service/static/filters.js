// The layer switches and the confidence slider, and how they let a feature be drawn.

import { byId, number } from "./dom.js";
import { map } from "./map.js";
import { service } from "./session.js";

export const SWITCHES = ["imagery", "building", "road", "new", "unconfirmed"];

export const isOn = (name) => byId(`show-${name}`).checked;

export function readFilters() {
  return { layers: SWITCHES.filter(isOn), confidence: byId("confidence").valueAsNumber };
}

export function setFilters({ layers, confidence }) {
  for (const name of SWITCHES) byId(`show-${name}`).checked = layers.includes(name);
  byId("confidence").value = confidence;
  announce();
}

export const DEFAULT_FILTERS = {
  layers: SWITCHES.filter((name) => byId(`show-${name}`).defaultChecked),
  confidence: 0,
};

/** Null for a feature that is hidden. Each belongs to one switch, so that any can be shown alone. */
export function style({ properties }) {
  const { osm_status: status, review, review_outdated: outdated } = properties;
  const name = status === "new" || (status === "unconfirmed" && !review) ? status : properties.class;
  if (!isOn(name) || (properties.confidence ?? 1) < byId("confidence").valueAsNumber) return null;
  const { colours, changes } = service.mapgen;
  const colour = outdated ? colours.outdated : review ? colours.reviewed : (changes?.colours[properties.change] ?? colours[name]);
  return { colour, dashed: Boolean(outdated) || name === "unconfirmed" };
}

function announce() {
  byId("confidence-value").value = byId("confidence").valueAsNumber.toFixed(2);
  map.fire("filters");
}

function showLegend() {
  const { colours, changes, compared, counts } = service.mapgen;
  for (const [name, colour] of Object.entries(colours)) byId(`swatch-${name}`).style.background = colour;
  for (const [name, colour] of Object.entries(changes?.colours ?? {})) byId(`change-${name}`).style.background = colour;
  for (const name of ["new", "unconfirmed", "reviewed", "outdated"]) {
    byId(`count-${name}`).value = number(counts[name] ?? 0);
    byId(`${name}-row`).hidden = !(SWITCHES.includes(name) ? compared : counts[name]);
  }
}

byId("layers").addEventListener("input", announce);
map.on("service", showLegend);
