# The published rows on Office-31. Give --data your copy, as domain/class/image.
format: 1
title: Office-31, with a frozen DINOv2
parameters:
  backbone: dinov2-small
notebooks:
  - notebook: ../one_search
    needs_data: true
    grid:
      targets: all
      methods: [erm, erm+cl, dascl, ddmn, gnndm, coral, dann, groupdro, irm, mixup, swad, vrex]
