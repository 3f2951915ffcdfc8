-- Posts FOLDER/request, counts the answers that equal FOLDER/answer, and prints a line of JSON.

local only_thread, answer

local function read(path)
  return assert(io.open(path, "rb")):read("*a")
end

function setup(thread)
  only_thread = thread
end

function init(args)
  wrk.method, wrk.body = "POST", read(args[1] .. "/request")
  answer, right = read(args[1] .. "/answer"), 0
end

function response(status, headers, body)
  if status == 200 and body == answer then right = right + 1 end
end

function done(summary, latency)
  local percentiles, errors = {}, 0
  for percent = 1, 100 do percentiles[percent] = latency:percentile(math.min(percent, 99.9)) end
  for _, count in pairs(summary.errors) do errors = errors + count end
  print(string.format(
    '{"answers": %d, "right": %d, "errors": %d, "seconds": %f, "percentiles": [%s]}',
    summary.requests, only_thread:get("right"), errors, summary.duration / 1e6,
    table.concat(percentiles, ", ")
  ))
end
