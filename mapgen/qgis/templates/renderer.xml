<renderer-v2 type="RuleRenderer" symbollevels="0" forceraster="0" enableorderby="0">
  <rules key="root">
    {% for rule in rules %}
    <rule key="rule{{ loop.index0 }}" symbol="{{ loop.index0 }}" label="{{ rule.label }}" filter="{{ rule.filter }}"/>
    {% endfor %}
  </rules>
  <symbols>
    {% for rule in rules %}
    <symbol name="{{ loop.index0 }}" type="{{ 'line' if rule.is_line else 'fill' }}" alpha="1" clip_to_extent="1">
      <layer class="{{ 'SimpleLine' if rule.is_line else 'SimpleFill' }}" enabled="1" pass="0" locked="0">
        <Option type="Map">
          {% if rule.is_line %}
          <Option type="QString" name="line_color" value="{{ rule.rgb }},255"/>
          <Option type="QString" name="line_style" value="{{ 'dash' if rule.dashed else 'solid' }}"/>
          <Option type="QString" name="line_width" value="0.7"/>
          <Option type="QString" name="capstyle" value="round"/>
          {% else %}
          <Option type="QString" name="color" value="{{ rule.rgb }},{{ (255 * rule.fill_opacity) | int }}"/>
          <Option type="QString" name="outline_color" value="{{ rule.rgb }},255"/>
          <Option type="QString" name="outline_style" value="{{ 'dash' if rule.dashed else 'solid' }}"/>
          <Option type="QString" name="outline_width" value="{{ rule.outline_mm }}"/>
          {% endif %}
          <Option type="QString" name="joinstyle" value="round"/>
        </Option>
      </layer>
    </symbol>
    {% endfor %}
  </symbols>
</renderer-v2>
