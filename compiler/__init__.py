"""From flow text to a graph, in named passes: read, bind, check, build."""
