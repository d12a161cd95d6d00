"""The colours that the report and the QGIS styles share. All stand out against aerial imagery."""

COLOURS = {
    "building": "#2fd0f0",
    "road": "#ffe14d",
    "new": "#ff3da0",
    "unconfirmed": "#ff7a1a",
    "reference": "#ffffff",
    "aligned": "#7dfa6e",
    "mapped": "#3d4a57",
    "failed": "#f03030",
    "no_imagery": "#8c7a5b",
}

CHANGE_COLOURS = {"new": COLOURS["new"], "gone": COLOURS["unconfirmed"], "enlarged": COLOURS["building"]}

# From empty to complete, in order of lightness.
RAMP = ("#8a2be2", "#3f6fd8", "#21a6a0", "#7ad151", "#fde725")
