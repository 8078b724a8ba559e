# DASCL's Tables I, II and IV and Fig. 7, and GNNDM's Table 1. For the papers' protocol, add
# --set profile=paper; for their AlexNet tables, --set backbone=caffenet --set weights=FILE.
format: 1
title: Both papers on PACS
about: |
  The comparisons on PACS that are made by
  DASCL (Le, Akmeliawati and Carneiro, *Combining Data Augmentation and Domain Distance
  Minimisation to Reduce Domain Generalisation Error*, 2021) and
  GNNDM (Pandey, Raman, Varambally and Prathosh AP, *Discrepancy Minimization in Domain
  Generalization with Generative Nearest Neighbors*, 2020).
parameters:
  data: pacs
notebooks:
  - notebook: ../one_run
    grid:
      seeds: [0, 1, 2]
      targets: all
      methods: [erm, erm+aug, erm+cl, dascl, mmld, ddmn, gnndm, erm+control, dascl++]
  - notebook: ../one_run
    grid: {seeds: [0], targets: all, methods: [dascl], projector: [128, 512]}
  - notebook: ../one_run
    grid: {seeds: [0], targets: all, methods: [erm+aug, dascl], policy: [weak, strong]}
  # A diagnostic: what choosing the checkpoint on the target would have added.
  - notebook: ../one_run
    parameters: {evaluations: 10}
    grid: {seeds: [0], targets: all, methods: [erm], hindsight: [true]}
  - notebook: ../07_ablations
    parameters: {results: batch}
    summary: true
