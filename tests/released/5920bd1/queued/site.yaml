format: 1
name: lab
nodes:
  a100: {gpus: 4, cores: 32, ram: 64GB, count: 2, features: [a100]}
  t4: {gpus: 4, cores: 32, ram: 64GB, count: 1, features: [t4]}
routes:
  safe: {partition: safe, nodes: [a100], max_time: 1d}
  requeue: {partition: requeue, preemptible: true, whole_nodes: true}
  cancel: {partition: cancel, preemptible: true, on_preemption: cancel}
cpu_routes:
  cpu: {partition: cpu}
