# The report on the published rows. It trains nothing, and needs no copy of PACS.
format: 1
title: The evidence on PACS
notebooks:
  - ../pacs_report
  - ../07_ablations
