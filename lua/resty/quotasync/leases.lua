-- Finds a worker's busy keys, decides them from leases, and settles those from a timer.
local Chore = require "resty.quotasync.chore"
local reply = require "resty.quotasync.reply"
local now_ms = require("resty.core.time").monotonic_msec

-- A key is busy from BUSY_COUNT requests in one window until a window with fewer has passed.
local WINDOW_MS, BUSY_COUNT = 100, 10
-- How much demand one lease should cover.
local LEASE_MS = 50
-- How long a busy key repeats a denial without asking.
local DENIAL_MS = 10
-- The least lease that is renewed early. A smaller one means that the bucket is
-- nearly dry, and asking ahead would take from those who need a token now.
local RENEWABLE_UNITS = 8
-- How long a finished lease may wait to be settled.
local SWEEP_MS = 10
-- A key beyond any of these bounds is put to the agent each time.
local MAX_COUNTED_KEYS, MAX_BUSY_KEYS, MAX_KEY_BYTES = 16384, 1024, 4096

---@class quotasync.Lease
---@field id string "0" if there is nothing to settle.
---@field units integer
---@field used integer
---@field renew_at_ms number
---@field expires_ms number

---Every granted lease is in held or finished until it is handed over to be settled.
---@class quotasync.BusyKey
---@field key quotasync.Key
---@field held quotasync.Lease[] Oldest first.
---@field finished quotasync.Lease[]
---@field asking_until_ms number A time and not a flag, since nginx may kill the request that asks.
---@field allowance? quotasync.Answer
---@field denial? quotasync.Answer
---@field denied_until_ms number
---@field denied integer The denials that the agent has not heard of. They are demand too.

---@class quotasync.Leases
---@field agent quotasync.Agent
---@field window_start_ms number
---@field counts table<integer, integer> Requests in this window, by the key's hash.
---@field previous_counts table<integer, integer>
---@field counted_keys integer
---@field busy table<string, quotasync.BusyKey>
---@field busy_keys integer
---@field sweeper quotasync.Chore
local Leases = {}
Leases.__index = Leases

---@param agent quotasync.Agent
---@return quotasync.Leases
function Leases.new(agent)
  local self = setmetatable({
    agent = agent, window_start_ms = 0, counts = {}, previous_counts = {}, counted_keys = 0, busy = {}, busy_keys = 0,
  }, Leases)
  self.sweeper = Chore.new(SWEEP_MS, function(exiting) return self:sweep(exiting and math.huge or now_ms()) end)
  return self
end

---Counts a request. It never extrapolates beyond what it has counted, or a
---short burst would lock up tokens that others need.
---@param key quotasync.Key
---@param now number
---@return integer? want The units for LEASE_MS, if the key is busy.
function Leases:count(key, now)
  local elapsed = now - self.window_start_ms
  if elapsed >= WINDOW_MS then
    local adjacent = elapsed < 2 * WINDOW_MS
    self.window_start_ms = adjacent and self.window_start_ms + WINDOW_MS or now
    self.previous_counts, self.counts, self.counted_keys = adjacent and self.counts or {}, {}, 0
    elapsed = now - self.window_start_ms
  end
  local hash = key.hash
  local current, previous = (self.counts[hash] or 0) + 1, self.previous_counts[hash] or 0
  if current > 1 or self.counted_keys < MAX_COUNTED_KEYS then
    self.counts[hash], self.counted_keys = current, self.counted_keys + (current == 1 and 1 or 0)
  end
  if current >= BUSY_COUNT or previous >= BUSY_COUNT then
    return math.floor(LEASE_MS * math.max(current / math.max(elapsed, LEASE_MS), previous / WINDOW_MS))
  end
end

---Finishes the leases that are spent or expired.
---@param busy quotasync.BusyKey
---@param now number
---@return quotasync.Lease? usable
local function retire(busy, now)
  local lease = busy.held[1]
  while lease and (lease.used >= lease.units or now >= lease.expires_ms) do
    table.remove(busy.held, 1)
    if lease.id ~= "0" then
      busy.finished[#busy.finished + 1] = lease
    end
    lease = busy.held[1]
  end
  return lease
end

---@param busy quotasync.BusyKey
---@param requests integer
local function count_down(busy, requests)
  if busy.allowance.remaining > 0 then
    busy.allowance.remaining = math.max(0, busy.allowance.remaining - requests * busy.key.cost)
  end
end

---Obtains a lease. If a request waits for it, the first unit is that request's however late it comes.
---@param busy quotasync.BusyKey
---@param want integer
---@param awaited boolean
---@return quotasync.Answer? answer, string? rejection
function Leases:ask(busy, want, awaited)
  local asked, denied, finished = now_ms(), busy.denied, busy.finished
  busy.denied, busy.finished = 0, {}
  local answer, rejection, grant = self.agent:lease(busy.key, want, denied, finished)
  busy.asking_until_ms = 0
  if not (answer and grant) then
    return nil, rejection
  elseif not answer.allowed then
    -- A small bucket would fill up during the whole span, and waste its refill.
    local useful_ms = answer.retry_after_ms > 0 and math.max(answer.retry_after_ms, answer.reset_ms / 2) or DENIAL_MS
    busy.denial, busy.denied_until_ms = answer, now_ms() + math.min(DENIAL_MS, useful_ms)
    return answer
  end
  busy.allowance = reply.copy(answer)
  count_down(busy, busy.held[1] and busy.held[1].used or 0) -- the agent has yet to hear of these
  busy.held[#busy.held + 1] = {
    id = grant.id, units = grant.units, used = awaited and 1 or 0,
    renew_at_ms = asked + grant.ttl_ms * 3 / 4, expires_ms = asked + grant.ttl_ms,
  }
  if ngx.worker.exiting() then
    self:sweep(math.huge) -- the last timer may have run already
  end
  return answer
end

---@param self quotasync.Leases
---@param busy quotasync.BusyKey
---@param want integer
local function renew(_, self, busy, want)
  self:ask(busy, want, false)
end

---@param key quotasync.Key
---@return quotasync.BusyKey?
function Leases:track(key)
  if self.busy_keys >= MAX_BUSY_KEYS then
    return nil
  end
  self.busy_keys = self.busy_keys + 1
  self.busy[key.arguments] = { key = key, held = {}, finished = {}, asking_until_ms = 0, denied_until_ms = 0, denied = 0 }
  return self.busy[key.arguments]
end

---Returns nothing if the agent is unavailable. A busy key's requests share their answer.
---@param key quotasync.Key
---@return quotasync.Answer? answer, string? rejection
function Leases:decide(key)
  if key.cost < 1 or #key.arguments > MAX_KEY_BYTES then
    return self.agent:check(key)
  end
  local now = now_ms()
  local want = self:count(key, now)
  -- With no timer to settle it, a lease would count in full.
  local may_ask = want and not self.agent.lost and not ngx.worker.exiting() and self.sweeper:schedule()
  local busy = self.busy[key.arguments] or may_ask and self:track(key)
  if not busy then
    return self.agent:check(key)
  end
  may_ask = may_ask and now >= busy.asking_until_ms and now >= busy.denied_until_ms

  local lease = retire(busy, now)
  if lease then
    local runs_low = 4 * lease.used >= 3 * lease.units or now >= lease.renew_at_ms
    if may_ask and runs_low and lease.units >= RENEWABLE_UNITS and not busy.held[2]
      and ngx.timer.at(0, renew, self, busy, want) then
      busy.asking_until_ms = now + 2 * self.agent.timeout_ms
    end
    lease.used = lease.used + 1
    count_down(busy, 1)
    return busy.allowance
  elseif now < busy.denied_until_ms then
    busy.denied = busy.denied + 1
    return busy.denial
  elseif may_ask then
    busy.asking_until_ms = now + 2 * self.agent.timeout_ms
    return self:ask(busy, want, true)
  end
  return self.agent:check(key)
end

---Settles the leases that are over at now, and forgets the keys that have gone quiet.
---@param now number
---@return boolean any_busy
function Leases:sweep(now)
  local finished = {}
  for arguments, busy in pairs(self.busy) do
    local usable = retire(busy, now)
    for i, lease in ipairs(busy.finished) do
      finished[#finished + 1], busy.finished[i] = lease, nil
    end
    if not usable and now_ms() >= busy.asking_until_ms and now >= busy.denied_until_ms + WINDOW_MS then
      self.busy[arguments], self.busy_keys = nil, self.busy_keys - 1
    end
  end
  if #finished > 0 then
    self.agent:settle(finished)
  end
  return self.busy_keys > 0
end

return Leases
