# hotpin deploy examples/images/hotpin.yaml
# hotpin call preview @photo.jpg > preview.png
functions:
  decode: {code: steps.py}
  fit: {code: steps.py}
  edges: {code: steps.py, max_replicas: 4}
  side_by_side: {code: steps.py}

dags:
  preview:
    steps:
      decode: {args: [$1]}
      small: {function: fit, args: [decode, 128]}
      edges: {args: [decode]}
      outline: {function: fit, args: [edges, 128]}
      side_by_side: {args: [small, outline]}
    colocate: [decode, edges]
