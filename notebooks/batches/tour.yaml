# Every numbered notebook, in order.
format: 1
title: A tour of domain generalisation
notebooks:
  - ../[0-9][0-9]_*
