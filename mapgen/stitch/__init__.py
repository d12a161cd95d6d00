"""From cells to whole features: joins the buildings and roads that cross window and UTM zone borders."""
