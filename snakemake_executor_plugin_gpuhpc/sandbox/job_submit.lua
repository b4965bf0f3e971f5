-- A site's own submission rules. The sandbox writes the table `site` above this text.

local function given(number)
  if number and number ~= slurm.NO_VAL and number ~= slurm.NO_VAL16 and number ~= 0 then
    return number
  end
end

-- The count in "gres:gpu:a100:2", "gres/gpu=2" or "gres:gpu", as Slurm's versions write it.
local function gpu_figure(text)
  local total
  for entry in string.gmatch(text or "", "[^,]+") do
    local rest = entry:gsub("^gres[:/]", ""):match("^gpu(.*)")
    if rest and (rest == "" or rest:match("^[:=]")) then
      total = (total or 0) + (tonumber(rest:match("[:=](%d+)$")) or 1)
    end
  end
  return total
end

-- What the job asks of each of its nodes.
local function request_of(job)
  local nodes = given(job.min_nodes) or 1
  local tasks = given(job.ntasks_per_node) or math.ceil((given(job.num_tasks) or 1) / nodes)
  local gpus = gpu_figure(job.tres_per_node)
    or gpu_figure(job.tres_per_job) and math.ceil(gpu_figure(job.tres_per_job) / nodes)
    or (gpu_figure(job.tres_per_task) or 0) * tasks
  local request = { gpus = gpus, cores_per_gpu = gpu_figure(job.cpus_per_tres) }
  -- sbatch sends one core for each task unless told otherwise, and this flag if it was told.
  request.cores_per_task = math.floor(job.bitflags / 2 ^ 15) % 2 == 1 and given(job.cpus_per_task)
  request.cores = request.cores_per_gpu and request.cores_per_gpu * gpus
    or (request.cores_per_task or 1) * tasks
  request.tasks_given = given(job.ntasks_per_node) or math.floor(job.bitflags / 2 ^ 14) % 2 == 1
  request.ram_per_node = job.min_mem_per_node
  request.ram_per_cpu = job.min_mem_per_cpu
  request.ram_per_gpu = gpu_figure(job.mem_per_tres)
  request.ram = request.ram_per_node
    or request.ram_per_cpu and request.ram_per_cpu * request.cores
    or request.ram_per_gpu and request.ram_per_gpu * gpus
  return request
end

-- The routes that the job is on, judged by its partitions, its QoS and whether it has GPUs.
local function ways_of(job, request)
  local partitions = "," .. (job.partition or site.default_partition) .. ","
  local function narrowed(ways, test)
    local kept = {}
    for _, way in ipairs(ways) do
      if test(way) then table.insert(kept, way) end
    end
    return #kept > 0 and kept
  end
  local ways = narrowed(site.ways, function(way)
    return partitions:find("," .. way.partition .. ",", 1, true)
  end) or {}
  ways = narrowed(ways, function(way) return way.gpu == (request.gpus > 0) end) or ways
  return narrowed(ways, function(way) return way.qos[job.qos or "normal"] end) or ways
end

local function account_fault(job, request, way)
  local gpu = request.gpus > 0 or way and way.gpu and way.gpu_flag == "none"
  local rule = gpu and site.gpu_account or site.cpu_account
  local kind = gpu and "GPU jobs" or "jobs"
  if not rule or (job.account and way and job.account:lower() == way.account) then return end
  if not job.account then
    return rule.required and kind .. " must name an account (--account)"
  end
  if gpu and not job.account:lower():match(rule.pattern) then
    return kind .. " need an account that matches " .. rule.glob .. ", not " .. job.account
  end
end

local function dialect_fault(job, request, way)
  local memory = request.ram_per_node and "mem" or request.ram_per_cpu and "mem-per-cpu"
    or request.ram_per_gpu and "mem-per-gpu"
  local cores = request.cores_per_gpu and "cpus-per-gpu" or request.cores_per_task and "cpus-per-task"
  if way.gpu_flag == "none" and request.gpus > 0 then
    return "GPU options are not accepted; the partition gives whole nodes"
  elseif way.task_flag == "none" and request.tasks_given then
    return "--ntasks and --ntasks-per-node are not accepted"
  elseif way.cpu_flag == "none" and cores then
    return "--" .. cores .. " is not accepted"
  elseif memory and way.memory_flag ~= "any" and way.memory_flag ~= memory then
    return "--" .. memory .. " is not accepted"
  elseif not way.or_constraints and (job.features or ""):find("|", 1, true) then
    return "a constraint may not offer several features"
  end
end

local function class_fault(request, class)
  local gpus, on = request.gpus, " on " .. class.name .. " nodes"
  if class.min_gpus and gpus < class.min_gpus then
    return "jobs need at least " .. class.min_gpus .. " GPUs a node" .. on
  elseif gpus == 0 then
    return nil
  elseif class.max_cores_per_gpu and request.cores > class.max_cores_per_gpu * gpus then
    return "at most " .. class.max_cores_per_gpu .. " cores for each GPU" .. on
  elseif class.min_cores_per_gpu and request.cores < class.min_cores_per_gpu * gpus then
    return "at least " .. class.min_cores_per_gpu .. " cores for each GPU" .. on
  elseif class.max_ram_per_gpu and (request.ram or 0) > class.max_ram_per_gpu * gpus then
    return "at most " .. class.max_ram_per_gpu .. " MB for each GPU" .. on
  end
end

-- Keeps the job off the classes whose rules it breaks. A fault only if that leaves none.
local function exclude_classes(job, request, ways)
  local fault, any_left
  for _, way in ipairs(ways) do
    for _, class in ipairs(way.classes) do
      local broken = class_fault(request, class)
      if broken and way.gpu_flag ~= "none" then
        job.exc_nodes = (job.exc_nodes and job.exc_nodes .. "," or "") .. class.hosts
        fault = fault or broken
      else
        any_left = true
      end
    end
  end
  return not any_left and fault
end

function slurm_job_submit(job, partitions, uid)
  if job.partition == site.preemptor_partition then return slurm.SUCCESS end
  local request = request_of(job)
  local ways = ways_of(job, request)
  local way = ways[1]
  local fault = account_fault(job, request, way)
    or way and dialect_fault(job, request, way)
    or exclude_classes(job, request, ways)
  if fault then
    slurm.log_user("%s", site.name .. ": " .. fault)
    return slurm.ERROR
  end
  if way and way.prefix ~= "" and job.features and job.features:sub(1, #way.prefix) == way.prefix then
    job.features = job.features:sub(#way.prefix + 1)
  end
  if way and way.implied_qos and not job.qos then job.qos = way.implied_qos end
  return slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, uid)
  return slurm.SUCCESS
end
