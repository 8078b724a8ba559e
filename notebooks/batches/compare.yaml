# A page for each method, target and seed. The first key of the grid changes slowest,
# so the methods can be compared on one target before the next begins.
format: 1
title: Methods compared
notebooks:
  - notebook: ../one_run
    grid:
      seeds: [0]
      targets: all
      methods: [erm, dascl]
