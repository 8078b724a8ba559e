# The full-size timings, written to speed.json. Run it on an idle machine.
format: 1
title: Speed on this machine
notebooks:
  - notebook: ../10_speed
    parameters: {full: true}
