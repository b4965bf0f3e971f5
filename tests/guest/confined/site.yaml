format: 1
name: confined
accounting: false
nodes:
  a100: {gpus: 4, cores: 8, ram: 2GB, count: 2}
routes:
  shared: {partition: shared, preemptible: true}
  whole: {partition: whole, whole_nodes: true, preemptible: true}
