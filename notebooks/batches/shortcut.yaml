# The colour shortcut, on seeds that played no part in designing the data or the second test.
format: 1
title: A colour shortcut
about: |
  Generated digits whose colour gives the label away, in every domain but `unrelated`.
parameters:
  data: shortcut
notebooks:
  - notebook: ../one_run
    grid: {seeds: [11, 12, 13], targets: all, methods: [erm]}
  - notebook: ../one_run
    grid: {seeds: [11, 12, 13], targets: [unrelated], methods: [vrex, dascl, gnndm, dascl++]}
  # V-REx's matching ERM, and ERM with DomainBed's augmentation, which makes 10% of images grey.
  - notebook: ../one_run
    grid: {seeds: [11, 12, 13], targets: [unrelated], methods: [erm+balanced]}
  - notebook: ../one_run
    grid: {seeds: [11, 12, 13], targets: [unrelated], methods: [erm], policy: [domainbed]}
  # Without the second realism test.
  - notebook: ../one_run
    grid: {seeds: [11, 12, 13], targets: [unrelated], methods: [dascl++], policy: [styled]}
