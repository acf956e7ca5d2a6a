"""From a posterior to cells, polygons and answers."""
