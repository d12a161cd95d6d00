<VRTDataset rasterXSize="{{ width }}" rasterYSize="{{ height }}">
<SRS>{{ crs }}</SRS>
<GeoTransform>{{ transform | join(", ") }}</GeoTransform>
{% for colour in ("Red", "Green", "Blue", "Alpha") %}
{% set band = loop.index %}
<VRTRasterBand dataType="Byte" band="{{ band }}">
<ColorInterp>{{ colour }}</ColorInterp>
{% for header, (path, is_relative), (col, row, across, down) in sources %}
{% set colours = header.colours %}
<ComplexSource>
  <SourceFilename relativeToVRT="{{ is_relative | int }}">{{ path }}</SourceFilename>
  <SourceBand>{{ colours.bands.numbers[(band - 1) % colours.bands.numbers | length] }}</SourceBand>
  <SourceProperties RasterXSize="{{ header.width }}" RasterYSize="{{ header.height }}" DataType="{{ header.data_type }}" BlockXSize="{{ header.block[1] }}" BlockYSize="{{ header.block[0] }}"/>
  <SrcRect xOff="0" yOff="0" xSize="{{ header.width }}" ySize="{{ header.height }}"/>
  <DstRect xOff="{{ col }}" yOff="{{ row }}" xSize="{{ across }}" ySize="{{ down }}"/>
  {% if colours.has_mask or colours.alpha %}
  <UseMaskBand>true</UseMaskBand>
  {% elif colours.nodata is not none %}
  <NODATA>{{ colours.nodata }}</NODATA>
  {% endif %}
  {% if colour == "Alpha" %}
  <LUT>0:255,1:255</LUT>
  {% elif colours.palette is not none %}
  <ColorTableComponent>{{ band }}</ColorTableComponent>
  {% elif colours.white != 255 %}
  <ScaleRatio>{{ 255 / colours.white }}</ScaleRatio>
  {% endif %}
</ComplexSource>
{% endfor %}
</VRTRasterBand>
{% endfor %}
</VRTDataset>
