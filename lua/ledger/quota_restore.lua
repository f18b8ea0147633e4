-- Puts back what records lack of a backup's consumption. It follows restore.lua and shares
-- its `restored` and `gap_used`, so a repeat, or a home that knows of the same consumption, adds nothing.
-- Unlike a report it opens no account, and keeps the times in a sliding window's log.
--
--   KEYS[i]  a record
--   ARGV[i]  its limit and what the backup has, as the doubles read below, then the log
--
-- Returns the description of each record that it changed, and an empty string for each other.

---@class Saved: State
---@field read_at Micros
---@field aside Milli

---@param packed string
---@return Limit, Saved
local function read_saved(packed)
  local l, saved, offset = {}, { log = {} }, nil
  l.algorithm, l.count, l.burst, l.period, l.calendar, l.edge, l.before, l.after,
    saved.read_at, saved.used, saved.at, saved.carry, saved.aside, offset = struct.unpack('<ddddddddddddd', packed)
  while offset <= #packed do
    saved.log[#saved.log + 1], offset = struct.unpack('<d', packed, offset)
  end
  return l, saved
end

---Brings the backup's state up to now, and returns what it weighs under the record's limit. As in
---change(), a token bucket's new limit counts from whichever end of that span leaves more.
---@param saved Saved
---@param limit Limit the backup's
---@param r Record
---@return Milli
local function weigh(saved, limit, r)
  if limit.algorithm ~= TOKEN_BUCKET then
    advance_state(saved, limit)
    return saved.used
  end
  local early = drain(fit(saved.used, limit, r), saved.carry, max(0, now - saved.at), r.count, limit.period)
  advance_state(saved, limit)
  return min(early, fit(saved.used, limit, r))
end

---@param key string
---@param limit Limit
---@param saved Saved
---@return string?
local function put_back(key, limit, saved)
  local r = read_record(redis.call('GET', key))
  local created = r.born == 0
  if created then
    r.born, r.count, r.burst = now, limit.count, limit.burst
  end
  local known = weigh(saved, limit, r)
  limit.count, limit.burst = r.count, r.burst
  advance(r, limit)
  if saved.read_at <= r.reset_at or limit.algorithm == FIXED_WINDOW and saved.at ~= r.at then
    return nil
  end

  local held, lost = max(r.used, r.former and r.former.used or 0), 0
  if not created and r.updated < saved.read_at then -- if it lacks anything, it was rolled back and has had no report since
    r.gap_from, r.gap_to, r.gap_used = r.updated, now, held
  end
  if created or saved.read_at < r.born then -- all that the record holds came later, so the two add up
    lost, r.restored = known - max(r.restored, r.gap_used), max(r.restored, known)
  elseif r.refunded_at <= saved.read_at then -- what was set aside may since have been given back
    lost = known - saved.aside - (r.gap_from < saved.read_at and saved.read_at < r.gap_to and r.gap_used or held)
  end
  if lost <= 0 then
    return nil
  elseif limit.algorithm == SLIDING_WINDOW then
    forgive(saved, saved.used - lost)
    for i = 1, #saved.log, 2 do
      spend(r, limit, min(saved.log[i], now), saved.log[i + 1])
    end
  else
    spend(r, limit, now, lost)
  end
  note_spender(r, SEVERAL, 0)
  r.gap_used = saved.read_at < r.gap_to and min(r.gap_used + lost, MAX_USED) or r.gap_used
  r.updated = now
  prolong(r, limit, 0, 0)
  save_record(key, r)
  return describe(r)
end

local described = {}
for i, key in ipairs(KEYS) do
  described[i] = put_back(key, read_saved(ARGV[i])) or ''
end
return described
