<!DOCTYPE qgis>
<qgis version="3.22.0" styleCategories="Symbology">
{% include "renderer.xml" %}

</qgis>
