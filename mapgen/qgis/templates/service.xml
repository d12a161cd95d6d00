<GDAL_WMS>
<Service name="{{ service.name }}">
{% for tag, text in service.items() if tag != "name" %}
  <{{ tag }}>{{ text }}</{{ tag }}>
{% endfor %}
</Service>
<DataWindow>
{% for tag, text in window.items() %}
  <{{ tag }}>{{ text }}</{{ tag }}>
{% endfor %}
</DataWindow>
<Projection>{{ grid.crs }}</Projection>
<BlockSizeX>{{ grid.tile_shape[1] }}</BlockSizeX>
<BlockSizeY>{{ grid.tile_shape[0] }}</BlockSizeY>
{% if overviews is not none %}
<OverviewCount>{{ overviews }}</OverviewCount>
{% endif %}
<BandsCount>4</BandsCount>
<ZeroBlockHttpCodes>204,404</ZeroBlockHttpCodes>
<ZeroBlockOnServerException>true</ZeroBlockOnServerException>
</GDAL_WMS>
